"""The inside of a saved model: how it is laid out, written, read and checked. `model_file.py` is the way in."""
