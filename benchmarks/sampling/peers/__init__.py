"""The posteriors as an expert in each peer would write them for speed.

They are vectorised and use each tool's primitives, but keep every row: none reduces its data to
sufficient statistics by hand. Where there is a choice, each has a centred and a non-centred form.
"""
