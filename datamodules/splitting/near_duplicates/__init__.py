"""Finding edited copies of a picture, burst shots and neighboring video frames."""
