//! What a PE and its launcher say to each other, or under another launcher the PEs.

use std::fmt;
use std::io::{self, Read, Write};

/// Longer texts are cut, so that a message always fits in the socket's buffer.
const LONGEST: usize = 60_000;

/// How far a PE has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Its process runs, and has not joined the job.
    Outside,
    /// It has joined, and is starting the library.
    Starting,
    /// It runs the user's code.
    Running,
    /// It is shutting the library down.
    Finishing,
    /// It has left the job in good order.
    Finished,
}

impl Phase {
    const ALL: [Self; 5] =
        [Self::Outside, Self::Starting, Self::Running, Self::Finishing, Self::Finished];
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Outside => "before joining the job",
            Self::Starting => "during start-up",
            Self::Running => "while running",
            Self::Finishing => "during shut-down",
            Self::Finished => "after shut-down",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Message {
    /// The PE's process id, which is not that of the launcher's child if a wrapper started it.
    Process(u32),
    Phase(Phase),
    /// From PE 0 to the launcher, and on to the others.
    Id(Vec<u8>),
    /// The PE gives up, and waits to be stopped.
    Failed {
        status: u8,
        text: String,
    },
    /// The launcher asks which call the PE is in.
    Where,
    /// The answer, empty if there is no such call.
    In(String),
    /// Between PEs: one of them is missing from the job of this number, and from every later one.
    Absent {
        job: u64,
        text: String,
    },
}

impl Message {
    /// Writes a tag, a length and the body, all at once.
    pub(crate) fn send(&self, mut socket: impl Write) -> io::Result<()> {
        let (tag, mut body) = match self {
            Self::Process(pid) => (b'p', pid.to_le_bytes().to_vec()),
            Self::Phase(phase) => (b's', vec![*phase as u8]),
            Self::Id(id) => (b'i', id.clone()),
            Self::Failed { status, text } => (b'f', [&[*status], text.as_bytes()].concat()),
            Self::Where => (b'?', Vec::new()),
            Self::In(call) => (b'!', call.clone().into_bytes()),
            Self::Absent { job, text } => (b'a', [&job.to_le_bytes(), text.as_bytes()].concat()),
        };
        body.truncate(LONGEST);
        let [low, high] = (body.len() as u16).to_le_bytes();
        socket.write_all(&[&[tag, low, high], &body[..]].concat())
    }

    /// Reads the next message. `None` is the end of the conversation.
    pub(crate) fn receive(mut socket: impl Read) -> Option<Self> {
        let mut head = [0; 3];
        socket.read_exact(&mut head).ok()?;
        let mut body = vec![0; u16::from_le_bytes([head[1], head[2]]).into()];
        socket.read_exact(&mut body).ok()?;
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Some(match (head[0], &body[..]) {
            (b'p', pid) => Self::Process(u32::from_le_bytes(pid.try_into().ok()?)),
            (b's', &[phase]) => Self::Phase(*Phase::ALL.get(usize::from(phase))?),
            (b'i', id) => Self::Id(id.to_vec()),
            (b'f', [status, rest @ ..]) => Self::Failed { status: *status, text: text(rest) },
            (b'?', []) => Self::Where,
            (b'!', call) => Self::In(text(call)),
            (b'a', body) => {
                let (job, rest) = body.split_first_chunk()?;
                Self::Absent { job: u64::from_le_bytes(*job), text: text(rest) }
            }
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_arrive_as_sent() {
        let mut messages = vec![
            Message::Process(4_000_000),
            Message::Id((0..128).collect()),
            Message::Failed { status: 101, text: "two\nlines, \0 and é".into() },
            Message::Where,
            Message::In(String::new()),
            Message::Absent { job: 300, text: "PE 1 ended".into() },
        ];
        messages.extend(Phase::ALL.map(Message::Phase));
        let mut wire = Vec::new();
        messages.iter().for_each(|message| message.send(&mut wire).unwrap());
        let mut wire = &wire[..];
        assert_eq!(
            std::iter::from_fn(|| Message::receive(&mut wire)).collect::<Vec<_>>(),
            messages
        );
    }

    #[test]
    fn a_long_text_is_cut_and_the_next_message_survives() {
        let mut wire = Vec::new();
        Message::In("x".repeat(1 << 20)).send(&mut wire).unwrap();
        Message::Where.send(&mut wire).unwrap();
        let mut wire = &wire[..];
        assert_eq!(Message::receive(&mut wire), Some(Message::In("x".repeat(LONGEST))));
        assert_eq!(Message::receive(&mut wire), Some(Message::Where));
    }
}
