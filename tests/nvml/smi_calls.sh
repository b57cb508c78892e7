#!/bin/sh
# Calls of nvidia-smi, right and wrong, on a machine with one device. It prints only what every device has in common,
# so its output can be compared with smi_calls.txt, which is what NVIDIA's program made it print.

# Shows the whole output, with standard error marked, and the status.
whole() {
    echo "\$ nvidia-smi $*"
    { { nvidia-smi "$@" 2>&1 >&3; echo "status $?" >&3; } | sed 's/^/stderr: /'; } 3>&1
}

# Shows only the first line.
first() {
    echo "\$ nvidia-smi $* | head -n 1"
    nvidia-smi "$@" | head -n 1
}

whole --query-gpu=index,count,compute_mode --format=csv
whole --query-gpu=index,count --format=csv,noheader
whole --query-gpu=index --format=noheader,csv,nounits
whole --format=csv --query-gpu=index -i 0
whole --query-gpu=index --format=csv --id=0
whole --query-gpu index --format csv
whole --query-gpu=index --format=csv --id 0
whole --query-gpu=index
whole --query-gpu=index --format=noheader
whole --query-gpu=INDEX --format=CSV
whole "--query-gpu=index, count" "--format=csv, noheader"
whole --query-gpu=index,index, --format=csv
whole --query-gpu=index,fan.speed --format=csv
whole --query-gpu=index,fan.speed --format=csv,nounits
whole --query-compute-apps=pid,name,process_name,used_memory,used_gpu_memory,gpu_uuid,gpu_name --format=csv
whole --query-compute-apps=gpu_bus_id,gpu_serial,timestamp --format=csv,nounits
whole --query-compute-apps=pid --format=csv,noheader

whole --query-gpu=nonsense --format=csv
whole --query-gpu=index,nonsense --format=csv
whole --query-compute-apps=nonsense --format=csv
whole --query-gpu= --format=csv
whole --query-gpu
whole --query-gpu=index --format=json
whole --query-gpu=index --format=csv,nonsense
whole --format=csv
whole --nonsense
whole nonsense
whole -i
whole -i 1
whole -i 1 -L
whole -i 1 -q
whole -i nonsense
whole -i GPU-00000000-0000-0000-0000-000000000000
whole -i 0000:fe:1f.0
whole --query-gpu=index --format=csv -i 1
whole --query-gpu=index --format=csv -i 0,1
whole --query-gpu=index --format=csv -i 0,0
whole -x
whole -u
whole -L -q
whole -q --query-gpu=index --format=csv
whole -d MEMORY
whole -q -d NONSENSE
whole -q -x -d MEMORY

first --query-gpu=name,gpu_name,uuid,gpu_uuid,serial,gpu_serial,driver_version,compute_cap,timestamp --format=csv
first --query-gpu=pci.bus_id,gpu_bus_id,pci.domain,pci.bus,pci.device,pci.device_id,pci.sub_device_id --format=csv
first --query-gpu=memory.total,memory.reserved,memory.used,memory.free --format=csv
first --query-gpu=memory.total,utilization.gpu,utilization.memory,temperature.gpu,power.draw --format=csv,nounits
first --query-gpu=clocks.sm,clocks.gr,clocks.mem,clocks.max.sm,clocks.max.mem,power.limit,pstate --format=csv
