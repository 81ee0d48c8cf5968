"""The files of a run, each with one reader and one writer."""
