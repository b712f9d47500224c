"""DICOM: files → frames → stacks → volumes, and a derived series back. Importing a module here imports pydicom."""
