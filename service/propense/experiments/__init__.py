"""Changing experiments and reporting on them, apart from HTTP."""
