//! Reads what kernels have left in their stream's [mailbox](understudy_ir::amd::mailbox), and in the fault record.
//! Reading never calls HIP.

use std::convert::Infallible;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use parking_lot::Mutex;
use understudy_backend::{Address, Fault, FaultKind, FaultLocation, Memory, Placement, Result};
use understudy_ir::Trap;
use understudy_ir::amd::mailbox::*;
use understudy_options::Bytes;
use understudy_options::message::say_once;
use understudy_printf::{Assertion, MAX_TEXT, Source, flush_output, format, hold_output};

use crate::memory::HipMemory;

/// Pinned host memory that kernels write. It starts as zeros, and is never freed.
#[derive(Clone, Copy)]
struct ReportMemory {
    address: Address,
    bytes: u64,
}

impl ReportMemory {
    /// A pointer to `count` values, which are within the memory and aligned.
    #[inline]
    fn pointer<T>(self, offset: u64, count: u64) -> *mut T {
        let size = size_of::<T>() as u64;
        assert!(offset + count * size <= self.bytes && offset.is_multiple_of(size));
        (self.address + offset) as *mut T
    }

    #[inline]
    fn load_word(self, offset: u64) -> u32 {
        // SAFETY: `pointer` has checked the word, and the memory is never freed.
        unsafe { AtomicU32::from_ptr(self.pointer(offset, 1)) }.load(Ordering::Acquire)
    }
}

/// The output and the faults of all kernels of the process.
pub struct KernelReports {
    /// Whether every device can do atomics on the host's memory.
    has_host_atomics: bool,
    fault_record: OnceLock<Result<ReportMemory>>,
    mailboxes: Mutex<Vec<&'static Mailbox>>,
    /// The names of the kernels that can fault, by their numbers.
    kernel_names: Mutex<Vec<String>>,
    fault: OnceLock<Fault>,
}

impl KernelReports {
    pub fn new(has_host_atomics: bool) -> Self {
        Self {
            has_host_atomics,
            fault_record: OnceLock::new(),
            mailboxes: Mutex::default(),
            kernel_names: Mutex::default(),
            fault: OnceLock::new(),
        }
    }

    fn allocate(&self, memory: &HipMemory, bytes: u64) -> Result<ReportMemory> {
        if !self.has_host_atomics {
            say_once("this GPU's link to the host has no atomics, so what kernels print, and their traps, may be lost");
        }
        let address = memory.allocate(Placement::Pinned, bytes)?;
        // SAFETY: it is new host memory of that size.
        unsafe { std::ptr::write_bytes(address as *mut u8, 0, bytes as usize) };
        Ok(ReportMemory { address, bytes })
    }

    pub fn fault_record_address(&self, memory: &HipMemory) -> Result<Address> {
        let record = self.fault_record.get_or_init(|| self.allocate(memory, FAULT_RECORD_BYTES)).clone()?;
        Ok(record.address)
    }

    pub fn new_mailbox(&self, memory: &HipMemory) -> Result<&'static Mailbox> {
        let memory = self.allocate(memory, RECORDS + RECORD_BYTES)?;
        let mailbox = Box::leak(Box::new(Mailbox { memory, bytes_read: Mutex::new(0) }));
        self.mailboxes.lock().push(mailbox);
        Ok(mailbox)
    }

    /// Gives the number by which the fault record is to name this kernel.
    pub fn register_kernel(&self, name: &str) -> u32 {
        let mut names = self.kernel_names.lock();
        names.push(name.into());
        names.len() as u32 - 1
    }

    /// Fails once [`KernelReports::look_for_fault`] has found one.
    #[inline]
    pub fn check(&self) -> Result<()> {
        match self.fault.get() {
            Some(fault) => Err(fault.clone().into()),
            None => Ok(()),
        }
    }

    /// Records a fault if there has been one. Nobody will wait for any stream after that, so all mailboxes are read.
    #[inline]
    pub fn look_for_fault(&self) {
        if let Some(&Ok(record)) = self.fault_record.get()
            && record.load_word(FAULT_STATUS) != 0
        {
            for mailbox in self.mailboxes.lock().iter() {
                mailbox.collect();
            }
            self.fault.get_or_init(|| self.decode_fault(record));
        }
    }

    fn decode_fault(&self, record: ReportMemory) -> Fault {
        let status = record.load_word(FAULT_STATUS);
        let trap = Trap::ALL.iter().copied().find(|&trap| cause(Some(trap)) == status % (1 << CAUSE_BITS));
        let (kind, what) = trap.map_or((FaultKind::Assert, "failed an assertion"), FaultKind::of_trap);
        let name = self.kernel_names.lock().get((status >> CAUSE_BITS) as usize).cloned().unwrap_or_default();
        let location = |index: usize| record.load_word(FAULT_LOCATION + (index * size_of::<u32>()) as u64);
        let block = [0, 1, 2].map(location);
        let thread = [3, 4, 5].map(location);
        Fault::in_kernel(kind, &name, what).at(FaultLocation {
            block,
            thread: Some(thread),
            ptx_line: None,
            source: None,
        })
    }
}

pub struct Mailbox {
    memory: ReportMemory,
    /// How many bytes of records have been read. The lock also keeps `clear` from running during `collect`.
    bytes_read: Mutex<u64>,
}

impl Mailbox {
    pub fn address(&self) -> Address {
        self.memory.address
    }

    /// Prints the records that are complete. Kernels may be running.
    pub fn collect(&self) {
        let mut bytes_read = self.bytes_read.lock();
        while *bytes_read < RECORD_BYTES {
            let offset = RECORDS + *bytes_read;
            let header = self.memory.load_word(offset);
            let length = u64::from(header & !(RECORD_ALIGNMENT - 1));
            if length == 0 || *bytes_read + length > RECORD_BYTES {
                break;
            }
            // SAFETY: `pointer` has checked the range. The header is stored last, so the writer has finished with it.
            let record = unsafe { std::slice::from_raw_parts(self.memory.pointer(offset, length), length as usize) };
            let reader = RecordReader { rest: &record[HEADER_BYTES as usize..] };
            if header % RECORD_ALIGNMENT == PRINT {
                reader.print();
            } else {
                reader.assertion().report();
            }
            *bytes_read += length;
        }
        flush_output();
    }

    /// Makes room again, once all records have been collected. The record of a kernel that is still running would be lost.
    pub fn clear(&self) {
        let mut bytes_read = self.bytes_read.lock();
        // SAFETY: `pointer` has checked the word, and the memory is never freed.
        let cursor = unsafe { AtomicU64::from_ptr(self.memory.pointer(CURSOR, 1)) };
        let reserved = cursor.swap(0, Ordering::AcqRel);
        if reserved > RECORD_BYTES {
            let room = Bytes(RECORD_BYTES);
            say_once(format_args!("kernels printed more than {room} between two waits, and the rest was lost"));
        }
        let used = reserved.min(RECORD_BYTES);
        // SAFETY: `pointer` has checked the range, and the lock keeps `collect` from borrowing any of it.
        unsafe { std::ptr::write_bytes(self.memory.pointer::<u8>(RECORDS, used), 0, used as usize) };
        *bytes_read = 0;
    }
}

/// Takes the items of a record in order. Past its end, numbers are zero and strings are empty.
struct RecordReader<'a> {
    rest: &'a [u8],
}

impl RecordReader<'_> {
    fn number(&mut self) -> u64 {
        let Some((bytes, rest)) = self.rest.split_first_chunk() else { return 0 };
        self.rest = rest;
        u64::from_le_bytes(*bytes)
    }

    /// Takes a whole string, and gives up to `limit` of its characters.
    fn text(&mut self, limit: usize) -> Vec<u8> {
        let length = self.rest.iter().position(|&byte| byte == 0).unwrap_or(self.rest.len());
        let text = self.rest[..length.min(limit)].to_vec();
        self.rest = self.rest.get(length + 1..).unwrap_or_default();
        text
    }

    fn print(mut self) {
        let mut text = Vec::new();
        let Ok(_) = format(&self.text(MAX_TEXT), &mut self, &mut text);
        hold_output(&text);
    }

    fn assertion(mut self) -> Assertion {
        Assertion {
            condition: self.text(MAX_TEXT),
            file: self.text(MAX_TEXT),
            function: self.text(MAX_TEXT),
            line: self.number(),
            block: std::array::from_fn(|_| self.number() as u32),
            thread: std::array::from_fn(|_| self.number() as u32),
        }
    }
}

impl Source for RecordReader<'_> {
    type Error = Infallible;

    fn next(&mut self, _size: u64) -> std::result::Result<i64, Infallible> {
        Ok(self.number().cast_signed())
    }

    fn string(&mut self, _address: u64, limit: usize) -> std::result::Result<Vec<u8>, Infallible> {
        Ok(self.text(limit))
    }
}
