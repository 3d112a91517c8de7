"""From what the user named to text or records.

files.py and archives.py find the sources, choosing.py gives each its format, and formats.py hands
it to that format's module in readers/.
"""
