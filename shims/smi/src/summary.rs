//! The table that the program prints without arguments, and the list of `-L`.

use understudy_nvml::{DRIVER_RELEASE, Device, cuda_release};

use crate::sys;
use crate::value::mebibytes;

const OUTER_RULE: &str = "+-----------------------------------------------------------------------------------------+";
const INNER_RULE: &str = "+-----------------------------------------+------------------------+----------------------+";

const HEADINGS: &str = "\
| GPU  Name                 Persistence-M | Bus-Id          Disp.A | Volatile Uncorr. ECC |
| Fan  Temp   Perf          Pwr:Usage/Cap |           Memory-Usage | GPU-Util  Compute M. |
|                                         |                        |               MIG M. |
|=========================================+========================+======================|";

const PROCESSES: &str = "\
| Processes:                                                                              |
|  GPU   GI   CI              PID   Type   Process name                        GPU Memory |
|        ID   ID                                                               Usage      |
|=========================================================================================|
|  No running processes found                                                             |";

pub fn list(devices: &[&Device]) -> String {
    let line =
        |device: &&Device| format!("GPU {}: {} (UUID: {})\n", device.slot.0, device.name, device.slot.uuid_text());
    devices.iter().map(line).collect()
}

pub fn table(devices: &[&Device]) -> String {
    let time = sys::time();
    let cuda = cuda_release();
    let rows: String = devices.iter().map(|device| row(device)).collect();
    format!(
        "{time:31}\n{OUTER_RULE}\n\
         | NVIDIA-SMI {DRIVER_RELEASE:22} Driver Version: {DRIVER_RELEASE:14} CUDA Version: {cuda:8} |\n\
         {INNER_RULE}\n{HEADINGS}\n{rows}\n{OUTER_RULE}\n{PROCESSES}\n{OUTER_RULE}\n"
    )
}

fn row(device: &Device) -> String {
    let index = device.slot.0;
    let name = &device.name;
    let bus_id = device.bus_id();
    let memory = mebibytes(device);
    format!(
        "| {index:3}  {name:30.30} N/A |   {bus_id} Off |                  N/A |\n\
         | N/A   N/A   N/A             N/A /   N/A |       0MiB / {memory:6}MiB |     N/A      Default |\n\
         |                                         |                        |                  N/A |\n\
         {INNER_RULE}\n"
    )
}
