name: napari-mrfseg
# napari names a dock after this in its menu, and after `name` in scripts: were the two to differ,
# a dock could open twice.
display_name: napari-mrfseg
visibility: public
categories: [Annotation, Segmentation]
on_activate: napari_mrfseg.gui.plugin.writers:prioritise_writers
contributions:
  commands:
    - id: napari-mrfseg.textures
      title: Open the Textures dock
      python_name: napari_mrfseg.gui.textures.dock:TexturesDock
    - id: napari-mrfseg.segment
      title: Open the Segment dock
      python_name: napari_mrfseg.gui.segment.dock:SegmentDock
    - id: napari-mrfseg.yellowstone
      title: Load the Yellowstone airphoto
      python_name: napari_mrfseg.gui.plugin.sample_data:load_airphoto
    - id: napari-mrfseg.experiment_1
      title: Make Kovtun's experiment 1
      python_name: napari_mrfseg.gui.plugin.sample_data:create_experiment_1
    - id: napari-mrfseg.experiment_2
      title: Make Kovtun's experiment 2
      python_name: napari_mrfseg.gui.plugin.sample_data:create_experiment_2
    - id: napari-mrfseg.experiment_3
      title: Make Kovtun's experiment 3
      python_name: napari_mrfseg.gui.plugin.sample_data:create_experiment_3
    - id: napari-mrfseg.similarity
      title: Open the Similarity dock
      python_name: napari_mrfseg.gui.similarity.dock:SimilarityDock
    - id: napari-mrfseg.accuracy
      title: Open the Accuracy dock
      python_name: napari_mrfseg.gui.accuracy.dock:AccuracyDock
    - id: napari-mrfseg.survey
      title: Open the Survey dock
      python_name: napari_mrfseg.gui.survey.dock:SurveyDock
    - id: napari-mrfseg.families
      title: Draw the thirty textures
      python_name: napari_mrfseg.gui.plugin.similarity_sample:create_texture_families
    - id: napari-mrfseg.read_raster
      title: Open a raster with its georeferencing
      python_name: napari_mrfseg.gui.plugin.raster_reader:get_raster_reader
    - id: napari-mrfseg.read_work
      title: Resume saved work
      python_name: napari_mrfseg.gui.plugin.project_reader:get_project_reader
    - id: napari-mrfseg.write_labels
      title: Save labels for a GIS
      python_name: napari_mrfseg.gui.plugin.writers:write_labels
    - id: napari-mrfseg.write_image
      title: Save the confidence for a GIS
      python_name: napari_mrfseg.gui.plugin.writers:write_image
  readers:
    - command: napari-mrfseg.read_raster
      filename_patterns:
        [
          "*.tif", "*.tiff", "*.jp2", "*.j2k", "*.vrt", "*.img", "*.png", "*.jpg", "*.jpeg",
          "*.hdr", "*.dat", "*.bsq", "*.bil", "*.bip", "*.envi", "*.raw", "*.bin", "*.zip",
        ]
    - command: napari-mrfseg.read_work
      filename_patterns: ["*.mrfseg"]
  writers:
    - command: napari-mrfseg.write_labels
      display_name: GeoTIFF
      layer_types: [labels]
      filename_extensions: [.tif, .tiff]
    - command: napari-mrfseg.write_labels
      display_name: polygons
      layer_types: [labels]
      filename_extensions: [.gpkg, .geojson]
    - command: napari-mrfseg.write_labels
      display_name: picture
      layer_types: [labels]
      filename_extensions: [.png]
    - command: napari-mrfseg.write_labels
      display_name: area per class
      layer_types: [labels]
      filename_extensions: [.csv]
    - command: napari-mrfseg.write_image
      display_name: TIFF
      layer_types: [image]
      filename_extensions: [.tif, .tiff]
  widgets:
    - command: napari-mrfseg.textures
      display_name: Textures
    - command: napari-mrfseg.segment
      display_name: Segment
    - command: napari-mrfseg.survey
      display_name: Survey
    - command: napari-mrfseg.accuracy
      display_name: Accuracy
    - command: napari-mrfseg.similarity
      display_name: Similarity
  sample_data:
    - command: napari-mrfseg.yellowstone
      key: yellowstone
      display_name: Yellowstone airphoto with strokes
    - command: napari-mrfseg.experiment_1
      key: experiment_1
      display_name: "Kovtun's experiment 1: hand-set fields"
    - command: napari-mrfseg.experiment_2
      key: experiment_2
      display_name: "Kovtun's experiment 2: learnt fields"
    - command: napari-mrfseg.experiment_3
      key: experiment_3
      display_name: "Kovtun's experiment 3: the airphoto"
    - command: napari-mrfseg.families
      key: families
      display_name: Thirty textures in ten families
