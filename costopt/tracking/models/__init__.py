"""The logged and registered model."""
