"""The other clusters that an installation manages."""
