"""Remove noise from 3D MRI."""
