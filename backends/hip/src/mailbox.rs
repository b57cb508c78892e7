//! Reads what kernels have left in their stream's [mailbox](understudy_ir::amd::mailbox), and in the alarm. Reading never
//! calls HIP.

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

use crate::Machine;

/// Zeroed host memory that kernels write, and that is never freed.
#[derive(Clone, Copy)]
pub struct Page(pub Address);

impl Page {
    fn new(machine: &Machine, bytes: u64) -> Result<Self> {
        if !machine.devices.iter().all(|device| device.has_host_atomics) {
            say_once("this GPU's link to the host has no atomics, so what kernels print, and their traps, may be lost");
        }
        let address = machine.memory.allocate(Placement::Pinned, bytes)?;
        // SAFETY: it is new host memory of that size.
        unsafe { std::ptr::write_bytes(address as *mut u8, 0, bytes as usize) };
        Ok(Self(address))
    }

    fn word(self, offset: u64) -> u32 {
        // SAFETY: the layout's offsets are aligned and within the memory.
        unsafe { AtomicU32::from_ptr((self.0 + offset) as *mut u32) }.load(Ordering::Acquire)
    }
}

/// What the kernels of the whole process report to.
#[derive(Default)]
pub struct Reports {
    alarm: OnceLock<Result<Page>>,
    mailboxes: Mutex<Vec<&'static Mailbox>>,
    /// The names of the kernels that can fault, by their numbers.
    names: Mutex<Vec<String>>,
    fault: OnceLock<Fault>,
}

impl Reports {
    pub fn alarm(&self, machine: &Machine) -> Result<Page> {
        self.alarm.get_or_init(|| Page::new(machine, ALARM_BYTES)).clone()
    }

    pub fn new_mailbox(&self, machine: &Machine) -> Result<&'static Mailbox> {
        let mailbox =
            Box::leak(Box::new(Mailbox { page: Page::new(machine, RECORDS + RECORD_BYTES)?, read: Mutex::new(0) }));
        self.mailboxes.lock().push(mailbox);
        Ok(mailbox)
    }

    pub fn number_kernel(&self, name: &str) -> u32 {
        let mut names = self.names.lock();
        names.push(name.into());
        names.len() as u32 - 1
    }

    /// Fails once a fault has been noted.
    #[inline]
    pub fn check(&self) -> Result<()> {
        self.fault.get().map_or(Ok(()), |fault| Err(fault.clone().into()))
    }

    /// Records a fault if there has been one. Nobody will wait for any stream after that, so all mailboxes are read.
    #[inline]
    pub fn look_for_fault(&self) {
        if let Some(&Ok(alarm)) = self.alarm.get()
            && alarm.word(FAULT) != 0
        {
            self.mailboxes.lock().iter().for_each(|mailbox| mailbox.collect());
            self.fault.get_or_init(|| self.describe(alarm));
        }
    }

    fn describe(&self, alarm: Page) -> Fault {
        let fault = alarm.word(FAULT);
        let trap = Trap::ALL.iter().copied().find(|&trap| cause(Some(trap)) == fault % 256);
        let (kind, what) = trap.map_or((FaultKind::Assert, "failed an assertion"), FaultKind::of_trap);
        let name = self.names.lock().get(fault as usize >> 8).cloned().unwrap_or_default();
        let [a, b, c, x, y, z] = std::array::from_fn(|at| alarm.word(FAULT_PLACE + 4 * at as u64));
        Fault::in_kernel(kind, &name, what).at(FaultLocation {
            block: [a, b, c],
            thread: Some([x, y, z]),
            ptx_line: None,
        })
    }
}

pub struct Mailbox {
    pub page: Page,
    /// How many bytes of records have been read.
    read: Mutex<u64>,
}

impl Mailbox {
    fn cursor(&self) -> &AtomicU64 {
        // SAFETY: as in `Page::word`.
        unsafe { AtomicU64::from_ptr((self.page.0 + CURSOR) as *mut u64) }
    }

    /// Takes the records that are complete. Kernels may be running.
    pub fn collect(&self) {
        let mut read = self.read.lock();
        while *read < RECORD_BYTES {
            let header = self.page.word(RECORDS + *read);
            let (length, kind) = (u64::from(header & !(RECORD_ALIGNMENT - 1)), header % RECORD_ALIGNMENT);
            if length == 0 || *read + length > RECORD_BYTES {
                break;
            }
            let start = (self.page.0 + RECORDS + *read) as *const u8;
            // SAFETY: the record lies in the mailbox, and its writer has finished with it.
            Items(&unsafe { std::slice::from_raw_parts(start, length as usize) }[4..]).show(kind);
            *read += length;
        }
        flush_output();
    }

    /// Makes room again. No kernel may be running, and all must have been collected.
    pub fn clear(&self) {
        let (mut read, wanted) = (self.read.lock(), self.cursor().swap(0, Ordering::AcqRel));
        if wanted > RECORD_BYTES {
            let room = Bytes(RECORD_BYTES);
            say_once(format_args!("kernels printed more than {room} between two waits, and the rest was lost"));
        }
        // SAFETY: the range is within the mailbox, and nothing else uses it now.
        unsafe { std::ptr::write_bytes((self.page.0 + RECORDS) as *mut u8, 0, wanted.min(RECORD_BYTES) as usize) };
        *read = 0;
    }
}

/// What is left of a record. Past its end, numbers are zero and strings are empty.
struct Items<'a>(&'a [u8]);

impl Items<'_> {
    fn number(&mut self) -> u64 {
        self.0.split_off(..8).and_then(|bytes| bytes.try_into().ok()).map_or(0, u64::from_le_bytes)
    }

    fn text(&mut self, limit: usize) -> Vec<u8> {
        let length = self.0.iter().position(|&byte| byte == 0).unwrap_or(self.0.len());
        let text = self.0[..length.min(limit)].to_vec();
        self.0 = self.0.get(length + 1..).unwrap_or_default();
        text
    }

    fn show(mut self, kind: u32) {
        if kind == PRINT {
            let mut text = Vec::new();
            let Ok(_) = format(&self.text(MAX_TEXT), &mut self, &mut text);
            return hold_output(&text);
        }
        let ([condition, file, function], line) = ([(); 3].map(|()| self.text(MAX_TEXT)), self.number());
        let [block, thread] = [(); 2].map(|()| [(); 3].map(|()| self.number() as u32));
        Assertion { condition, file, function, line, block, thread }.report();
    }
}

impl Source for Items<'_> {
    type Error = Infallible;

    fn next(&mut self, _: u64) -> std::result::Result<i64, Infallible> {
        Ok(self.number().cast_signed())
    }

    fn string(&mut self, _: u64, limit: usize) -> std::result::Result<Vec<u8>, Infallible> {
        Ok(self.text(limit))
    }
}
