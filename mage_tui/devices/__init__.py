"""GPUs: their sensors, data sheets and measured peaks, and choosing an idle one."""
