"""Reading the files in which a project names its dependencies, for a first profile.

`readers` turn one file each into a `Declared`. `gather` follows files and folders to one `Project`, and
`settle` makes a profile's lists of that, once the Python and the hardware are known.
"""
