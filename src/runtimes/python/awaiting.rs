//! Which task awaits which. The link is among a future's callbacks: the one that wakes a task, or
//! one by which `gather`, `wait`, `wait_for`, `shield`, `as_completed`, a `TaskGroup` or
//! the race of `open_connection` passes the result on.

use super::asyncio::Asyncio;
use super::coroutines::AwaitChain;
use super::objects::Kind;

/// How many futures may lie between two tasks, and how many of each one's callbacks or children
/// are looked at.
const MAX_FUTURES: usize = 6;
const MAX_CALLBACKS: usize = 8;
const MAX_CHILDREN: usize = 16;

const FILES: [&str; 4] =
    ["asyncio/tasks.py", "asyncio/taskgroups.py", "asyncio/staggered.py", "anyio/_backends/_asyncio.py"];
/// The callbacks in `FILES` that pass a result on to another future or to a queue.
const FORWARDING_CALLBACKS: [&str; 5] =
    ["_done_callback", "_inner_done_callback", "_on_completion", "_release_waiter", "task_done"];
/// The functions that wait for tasks which cannot be reached from their first argument.
const INDIRECT_WAITERS: [&str; 2] = ["_wait_for_one", "staggered_race"];

impl Asyncio<'_> {
    /// The task that awaits `task`. If several do, it is the one whose callback was added first.
    pub(super) fn parent(&self, task: u64) -> Option<u64> {
        self.awaiter(task, MAX_FUTURES)
    }

    fn awaiter(&self, future: u64, depth: usize) -> Option<u64> {
        let (objects, at, depth) = (self.objects, self.objects.at, depth.checked_sub(1)?);
        let through = |held: Vec<u64>| {
            let futures = held.iter().copied().filter(|it| *it != future);
            // anyio's `TaskGroup` has a future while its block is being left.
            let within = held.iter().filter_map(|it| {
                self.first_getter(*it).or_else(|| objects.attribute(*it, "_on_completed_fut"))
            });
            let mut next = futures.chain(within).filter(|it| objects.kind(*it) == Kind::Future);
            next.find_map(|it| self.awaiter(it, depth))
        };
        self.callbacks(future).into_iter().find_map(|callback| {
            let task = match objects.kind(callback) {
                Kind::BuiltIn => {
                    let name = objects.c_text(objects.first_field(callback)?)?;
                    objects.pointer(callback + at.built_in_self).filter(|_| name == b"task_wakeup")?
                }
                Kind::Wrapper => objects.first_field(callback)?,
                Kind::Method => {
                    let function = objects.pointer(callback + at.method_function)?;
                    let owner = objects.pointer(callback + at.method_self)?;
                    if self.is_one_of(function, &["_handle_completion"]) {
                        through(vec![objects.attribute(owner, "_done")?])?
                    } else {
                        self.is_one_of(function, &["_on_task_done"]).then_some(())?;
                        objects.attribute(owner, "_parent_task")?
                    }
                }
                Kind::Function if self.is_one_of(callback, &FORWARDING_CALLBACKS) => {
                    through(self.closure(callback))?
                }
                Kind::Partial if self.is_one_of(objects.first_field(callback)?, &FORWARDING_CALLBACKS) => {
                    through(objects.items(objects.pointer(callback + at.partial_arguments)?)?)?
                }
                _ => return None,
            };
            objects.of_kind(Kind::Task, task)
        })
    }

    /// The future that gets the next item, if `queue` is an `asyncio.Queue` and some task waits for one.
    fn first_getter(&self, queue: u64) -> Option<u64> {
        self.objects.front(self.objects.attribute(queue, "_getters")?)
    }

    /// Whether a task with this `chain` may have children that [`has_child`](Self::has_child) cannot find.
    pub(super) fn may_hide_children(&self, chain: &AwaitChain) -> bool {
        // `as_completed` waits in `Queue.get`.
        chain.frames().take(2).any(|frame| self.is_code_of(frame.code, &INDIRECT_WAITERS))
    }

    /// Whether `task` waits for another whose [`parent`](Self::parent) it is, and so is shown below
    /// that one. `innermost` is its innermost frame.
    pub(super) fn has_child(&self, task: u64, innermost: Option<u64>) -> bool {
        let objects = self.objects;
        let Some(waiter) = self.waiter(task) else { return false };
        // `wait`, `wait_for` and a group wait for a plain future, and have the tasks in their first argument.
        let argument = || {
            let frame = innermost.filter(|it| {
                objects.pointer(it + objects.at.frame_code).is_some_and(|it| self.is_in_asyncio(it))
            })?;
            let argument = objects.pointer(frame + objects.at.frame_locals)?;
            Some(objects.attribute(argument, "_tasks").unwrap_or(argument))
        };
        self.leads_to_child(task, waiter, MAX_FUTURES)
            || argument().is_some_and(|it| self.leads_to_child(task, it, MAX_FUTURES))
    }

    fn leads_to_child(&self, parent: u64, object: u64, depth: usize) -> bool {
        let objects = self.objects;
        let held = match objects.kind(object) {
            _ if depth == 0 => return false,
            Kind::Task => return self.is_pending(object) && self.parent(object) == Some(parent),
            Kind::Future => match objects.attribute(object, "_children") {
                Some(children) => vec![children],
                None => {
                    let mut callbacks = self.callbacks(object).into_iter();
                    let of_shield = callbacks.find(|it| self.is_one_of(*it, &["_outer_done_callback"]));
                    of_shield.map(|it| self.closure(it)).unwrap_or_default()
                }
            },
            _ => objects.items(object).unwrap_or_default(),
        };
        let open = held.into_iter().filter(|it| objects.kind(*it) != Kind::Task || self.is_pending(*it));
        open.take(MAX_CHILDREN).any(|it| self.leads_to_child(parent, it, depth - 1))
    }

    fn callbacks(&self, future: u64) -> Vec<u64> {
        let (objects, at) = (self.objects, self.objects.at);
        let later = objects.pointer(future + at.future_callbacks).and_then(|list| objects.items(list));
        let later = later.into_iter().flatten().take(MAX_CALLBACKS);
        let later = later.filter_map(|pair| objects.pointer(pair + at.tuple_items));
        objects.pointer(future + at.future_callback).into_iter().chain(later).collect()
    }

    fn closure(&self, function: u64) -> Vec<u64> {
        let objects = self.objects;
        let cells = objects.pointer(function + objects.at.function_closure).and_then(|it| objects.items(it));
        cells.into_iter().flatten().filter_map(|cell| objects.first_field(cell)).collect()
    }

    /// Whether `function` is asyncio's, and has one of these names.
    fn is_one_of(&self, function: u64, names: &[&str]) -> bool {
        let objects = self.objects;
        let function = objects.of_kind(Kind::Function, function);
        let code = function.and_then(|it| objects.pointer(it + objects.at.function_code));
        code.is_some_and(|code| self.is_code_of(code, names))
    }

    fn is_code_of(&self, code: u64, names: &[&str]) -> bool {
        let name = self.objects.text_at(code + self.objects.at.code_name);
        name.is_some_and(|name| names.contains(&&*name)) && self.is_in_asyncio(code)
    }

    fn is_in_asyncio(&self, code: u64) -> bool {
        let file = self.objects.text_at(code + self.objects.at.code_file);
        file.is_some_and(|file| FILES.iter().any(|it| file.ends_with(it)))
    }
}
