suite_mpi() { :; }
