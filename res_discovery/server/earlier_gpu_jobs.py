from . import record  # SHIM: this whole module.

read = record.read_earlier_gpu_jobs  # SHIM
add = record.add_earlier_gpu_jobs  # SHIM
forget = record.forget_earlier_gpu_jobs  # SHIM
