"""From out-of-fold margins to a blend, a rule, a model and its estimated cost."""
