"""The bundled encoder's labels and training scripts. They are not installed with the package."""
