"""The front end behind `torch.compile`."""
