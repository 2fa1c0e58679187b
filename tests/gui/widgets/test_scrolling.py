def is_fully_visible(widget):
    return widget.visibleRegion().boundingRect().height() == widget.height()


def test_expanded_sections_scroll_into_view_on_a_laptop_screen(window, open_dock, scene, qtbot):
    window.window.resize(1366, 768)
    textures = open_dock("Textures")
    qtbot.waitUntil(lambda: len(window.window.dock_widgets) == 2)  # Segment opens as a companion
    segment = open_dock("Segment")
    workspace = textures.workspace
    window.add_image(scene.image)
    workspace.add_classes(window.add_labels(scene.strokes))
    workspace.select_class(1)

    segment.priors_section.expand(animate=False)
    qtbot.waitUntil(lambda: is_fully_visible(segment.priors))

    textures.inspector_section.expand(animate=False)
    textures.inspector.draw_button.click()
    workspace.wait()
    qtbot.waitUntil(lambda: all(map(is_fully_visible, textures.inspector.thumbnails.values())))
