"""`tokenherd forward`: a durable subscriber that sends audit events on."""
