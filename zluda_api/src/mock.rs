//! A back end for tests that shares no habit with the CPU.
//!
//! Its device addresses cannot be dereferenced. Its queues are as lazy as the rules allow: a command runs only when a
//! wait depends on it, so a dependency that the driver forgets shows as a wrong result every time, not as a race.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use parking_lot::{Mutex, ReentrantMutex};
use understudy_backend::*;
use understudy_options::GpuModel;

use crate::context::ApiVersion;
use crate::operation::{MemsetOperation, MemsetRequest};
use crate::{Context, Driver, Operation, Stream};

/// Not canonical on any 64-bit CPU.
const FIRST_ADDRESS: Address = 0xdead << 48;
const FIRST_LOW_ADDRESS: Address = 0x1000;
/// Kernels see registered memory this far from where the host does.
const REGISTERED_DISTANCE: Address = 1 << 50;
pub const MEMORY_BYTES: u64 = 64 << 20;

/// A fresh driver with two mock devices, and a context on the first that is current on this thread.
pub fn start() -> (&'static Context, Arc<Mock>) {
    let mock = Arc::new(Mock::new());
    let driver = Driver::new(mock.clone(), crate::device::Slot, Default::default(), Default::default(), None).unwrap();
    (Context::create(driver, &driver.devices()[0], 0, ApiVersion::V3020).unwrap(), mock)
}

/// Submits a memset of `bytes` consecutive bytes.
pub fn memset(stream: &Stream, address: Address, bytes: u64, value: u8) -> crate::Result {
    let request = MemsetRequest { address, pitch: 0, pattern: Pattern::U8(value), width: bytes, height: 1 };
    let memset = MemsetOperation::new(stream.context(), request)?.expect("it is not empty");
    stream.submit(Operation::Memset(memset))
}

pub struct Mock {
    devices: Vec<Capabilities>,
    state: Arc<MockState>,
    /// Kept, since a queue that is dropped must not lose its commands.
    queues: Mutex<Vec<LazyQueue>>,
}

#[derive(Default)]
struct MockState {
    buffers: Mutex<BTreeMap<Address, Vec<u8>>>,
    /// Pinned and managed memory, which the host does reach.
    host_buffers: Mutex<BTreeMap<Address, Vec<u8>>>,
    used_addresses: AtomicU64,
    pending: AtomicUsize,
    /// One thread at a time runs commands, so that each queue keeps its order.
    running: ReentrantMutex<()>,
    fault: Mutex<Option<Fault>>,
}

impl Mock {
    fn new() -> Self {
        let device = Capabilities {
            name: "Mock".into(),
            compute_capability: GpuModel::DEFAULT.compute_capability,
            memory_bytes: MEMORY_BYTES,
            multiprocessors: 4,
            multiprocessor: GpuModel::DEFAULT.multiprocessor,
            l2_bytes: GpuModel::DEFAULT.l2_bytes,
            priorities: -5..=0,
            features: Features {
                cooperative_launch: true,
                host_registration: true,
                portable_mappings: true,
                textures: true,
                waiting_host_functions: true,
                managed_memory: true,
                low_addresses: true,
                value_commands: true,
                peer_access: true,
                ..Features::default()
            },
        };
        Self { devices: vec![device; 2], state: Arc::default(), queues: Mutex::default() }
    }

    /// What is in memory now, whatever is still queued.
    pub fn read(&self, address: Address, bytes: u64) -> Vec<u8> {
        self.state.with(address, bytes, |memory| memory.to_vec())
    }

    /// How many of the back end's allocations are live.
    pub fn allocations(&self) -> usize {
        self.state.buffers.lock().len() + self.state.host_buffers.lock().len()
    }

    /// Runs what nothing has waited for.
    pub fn finish(&self) {
        let queues = self.queues.lock().clone();
        queues.iter().try_for_each(Queue::synchronize).unwrap();
    }

    /// Makes every later wait fail, as a kernel's fault does.
    pub fn fault(&self, kind: FaultKind) {
        *self.state.fault.lock() = Some(Fault::new(kind, "the mock faulted"));
    }
}

impl MockState {
    fn with<R>(&self, address: Address, bytes: u64, body: impl FnOnce(&mut [u8]) -> R) -> R {
        let mut buffers = self.buffers.lock();
        match buffers.range_mut(..=address).next_back() {
            Some((start, buffer)) if address - start < buffer.len() as u64 => {
                body(&mut buffer[(address - start) as usize..][..bytes as usize])
            }
            _ => {
                assert!(address < FIRST_ADDRESS && address >> 32 != 0, "{address:#x} is in no live allocation");
                // SAFETY: this is host memory that a command names, which stays valid until the command has run.
                body(unsafe { std::slice::from_raw_parts_mut(address as *mut u8, bytes as usize) })
            }
        }
    }

    fn check(&self) -> Result<()> {
        self.fault.lock().clone().map_or(Ok(()), |fault| Err(fault.into()))
    }

    fn execute(&self, command: Command) -> Result<()> {
        let rows = |extent: Extent| (0..extent.depth).flat_map(move |z| (0..extent.height).map(move |y| (y, z)));
        let write = |address, bytes: &[u8]| self.with(address, bytes.len() as u64, |to| to.copy_from_slice(bytes));
        match command {
            Command::Memcpy(memcpy) => {
                for (y, z) in rows(memcpy.extent) {
                    let row = self.with(memcpy.from.row(y, z), memcpy.extent.width, |row| row.to_vec());
                    write(memcpy.to.row(y, z), &row);
                }
            }
            Command::Memset(memset) => {
                let pattern = match memset.pattern {
                    Pattern::U8(value) => vec![value],
                    Pattern::U16(value) => value.to_le_bytes().into(),
                    Pattern::U32(value) => value.to_le_bytes().into(),
                };
                let row = pattern.repeat(memset.extent.width as usize / pattern.len());
                for (y, z) in rows(memset.extent) {
                    write(memset.to.row(y, z), &row);
                }
            }
            Command::Wait(point) => point.synchronize()?,
            Command::Host(function) => function(),
            Command::WriteValue { address, value: Word::U32(value) } => write(address, &value.to_le_bytes()),
            Command::WriteValue { address, value: Word::U64(value) } => write(address, &value.to_le_bytes()),
            Command::Launch(_) | Command::WaitValue { .. } => return Err(Error::Unsupported("this command")),
        }
        Ok(())
    }
}

impl Backend for Mock {
    fn devices(&self) -> &[Capabilities] {
        &self.devices
    }

    fn memory(&self) -> &dyn Memory {
        self
    }

    fn virtual_memory(&self) -> Option<&dyn VirtualMemory> {
        None
    }

    fn create_queue(&self, _: DeviceId, _: i32) -> Result<Arc<dyn Queue>> {
        let queue = LazyQueue { state: self.state.clone(), commands: Arc::default() };
        self.queues.lock().push(queue.clone());
        Ok(Arc::new(queue))
    }

    fn load_kernel(&self, _: DeviceId, _: understudy_ir::Kernel) -> Result<Arc<dyn Kernel>> {
        Ok(Arc::new(MockKernel))
    }

    fn is_idle(&self) -> bool {
        self.state.pending.load(Ordering::SeqCst) == 0 && self.state.check().is_ok()
    }
}

struct MockKernel;

impl Kernel for MockKernel {}

impl Memory for Mock {
    fn allocate(&self, placement: Placement, bytes: u64) -> Result<Address> {
        let first = match placement {
            Placement::Device(_) | Placement::DriverData(_) => FIRST_ADDRESS,
            Placement::Low(_) => FIRST_LOW_ADDRESS,
            Placement::LowPinned => return Err(Error::Unsupported("low host memory")),
            Placement::Pinned | Placement::Managed => {
                let mut buffer = vec![0xcd; bytes as usize + 512];
                let address = (buffer.as_mut_ptr() as Address).next_multiple_of(512);
                self.state.host_buffers.lock().insert(address, buffer);
                return Ok(address);
            }
        };
        let address = first + self.state.used_addresses.fetch_add(bytes.next_multiple_of(512), Ordering::SeqCst);
        self.state.buffers.lock().insert(address, vec![0xcd; bytes as usize]);
        Ok(address)
    }

    unsafe fn free(&self, _: Placement, address: Address, _: u64) {
        let freed = self.state.buffers.lock().remove(&address).or(self.state.host_buffers.lock().remove(&address));
        assert!(freed.is_some(), "{address:#x} is not a live allocation");
    }

    fn register_host(&self, _: Address, _: u64) -> Result<bool> {
        Ok(true)
    }

    fn device_address(&self, address: Address) -> Address {
        address + REGISTERED_DISTANCE
    }

    fn unregister_host(&self, _: Address, _: u64) {}

    unsafe fn export(&self, _: Address, _: u64) -> Result<IpcHandle> {
        Err(Error::Unsupported("sharing"))
    }

    fn import(&self, _: DeviceId, _: &IpcHandle) -> Result<(Address, u64)> {
        Err(Error::Unsupported("sharing"))
    }

    unsafe fn close_import(&self, address: Address, _: u64) {
        panic!("{address:#x} was never imported");
    }
}

#[derive(Default)]
struct Commands {
    started: usize,
    finished: usize,
    waiting: VecDeque<Command>,
}

#[derive(Clone)]
struct LazyQueue {
    state: Arc<MockState>,
    commands: Arc<Mutex<Commands>>,
}

impl LazyQueue {
    fn end(&self) -> Point {
        let commands = self.commands.lock();
        Point { queue: self.clone(), position: commands.started + commands.waiting.len() }
    }

    fn next_before(&self, position: usize) -> Option<Command> {
        let mut commands = self.commands.lock();
        if commands.started >= position {
            return None;
        }
        commands.started += 1;
        commands.waiting.pop_front()
    }
}

impl Queue for LazyQueue {
    unsafe fn submit(&self, command: Command) -> Result<()> {
        self.state.pending.fetch_add(1, Ordering::SeqCst);
        self.commands.lock().waiting.push_back(command);
        Ok(())
    }

    fn record(&self, _: Timing) -> Result<Arc<dyn Event>> {
        Ok(Arc::new(self.end()))
    }

    fn is_idle(&self) -> Result<bool> {
        self.end().has_happened()
    }

    fn synchronize(&self) -> Result<()> {
        self.end().synchronize()
    }
}

struct Point {
    queue: LazyQueue,
    position: usize,
}

impl Event for Point {
    fn has_happened(&self) -> Result<bool> {
        self.queue.state.check().map(|()| self.queue.commands.lock().finished >= self.position)
    }

    fn synchronize(&self) -> Result<()> {
        self.queue.state.check()?;
        let _running = self.queue.state.running.lock();
        while let Some(command) = self.queue.next_before(self.position) {
            self.queue.state.execute(command)?;
            self.queue.commands.lock().finished += 1;
            self.queue.state.pending.fetch_sub(1, Ordering::SeqCst);
        }
        Ok(())
    }

    /// Each command takes a millisecond.
    fn milliseconds_since(&self, earlier: &dyn Event) -> Result<f32> {
        let earlier: &Self = (earlier as &dyn std::any::Any).downcast_ref().unwrap();
        Ok(self.position as f32 - earlier.position as f32)
    }
}
