"""What the services keep on the bus for each other. None of it is authority."""
