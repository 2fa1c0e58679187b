"""Reading and writing files. The export formats of a map are listed in `map_formats`."""
