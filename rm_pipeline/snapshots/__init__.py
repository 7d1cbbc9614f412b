"""The training sets of each published run, kept so that they can be compared and written again."""
