"""The parts of `webdataset-pack`: loose files become samples, which are labelled and written."""
