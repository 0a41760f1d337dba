"""The evaluations that the service keeps up as decisions close."""
