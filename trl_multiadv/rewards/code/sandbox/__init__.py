"""What runs beside untrusted code. It imports only the standard library, its own modules, and pytest on demand."""
