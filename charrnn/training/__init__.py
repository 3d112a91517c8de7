"""What train.py's loop is made of. config.py resolves the options, job.py sets up the folder and
the devices, and run.py validates, reports and saves."""
