"""The public classes whose methods reach into several layers. What they hold lies below."""
