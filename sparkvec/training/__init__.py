"""What all models share on the driver: the trainer protocol, the planner, the round loop and progress."""
