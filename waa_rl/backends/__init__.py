"""The engines that train a policy."""
