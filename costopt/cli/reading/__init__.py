"""From a user's file to the columns, labels and costs that a model needs."""
