"""The runners that submit jobs to Slurm and Kubernetes."""
