"""The scanner: it follows the tokens that Secrets and ConfigMaps hold, and publishes what becomes of them."""
