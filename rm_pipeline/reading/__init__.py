"""Raw files in, batches of pairs out: `formats` finds the rows, `layouts` the pairs, `conversations` the turns."""
