"""The one training loop, and the devices it runs on."""
