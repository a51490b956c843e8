"""From the trials to the winner's model and its estimated cost."""
