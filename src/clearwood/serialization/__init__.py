"""The model file. Its keys are explicit here, so that no rename in the code can change the format."""
