"""RPI on models that list their pairs."""
