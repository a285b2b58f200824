"""Finding images and their labels in directories, tables and downloaded archives."""
