"""A reader for each mesh format. `load_mesh` chooses among them."""
