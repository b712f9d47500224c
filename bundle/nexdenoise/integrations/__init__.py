"""The routes into the pipeline from MONAI's own tools: the model zoo, MONAI Label and MONAI Deploy."""
