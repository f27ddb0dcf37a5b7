"""Turns changes on the cluster into messages on the bus."""
