//! Finds qualified names before 3.11, where only function objects have them and a frame does not point to its
//! function. The search starts at the frame's globals, and follows classes, closures and nested code objects.

use std::num::NonZeroUsize;
use std::sync::Arc;

use lru::LruCache;
use rustc_hash::{FxHashMap, FxHashSet};

use super::objects::{Kind, Objects};

const MAX_MODULES: NonZeroUsize = NonZeroUsize::new(64).unwrap();
const MAX_NESTING: usize = 8;

/// For the modules that were met last, by their globals: how many globals it had, and the
/// names of its code objects.
pub(super) struct QualifiedNames(LruCache<u64, (u64, ByCode)>);

type ByCode = FxHashMap<u64, Arc<str>>;

impl Default for QualifiedNames {
    fn default() -> Self {
        Self(LruCache::sparse(MAX_MODULES))
    }
}

impl QualifiedNames {
    /// The qualified name of `code`, whose plain one is `name`.
    pub(super) fn of(
        &mut self,
        objects: &Objects<'_>,
        globals: u64,
        code: u64,
        name: &str,
    ) -> Option<Arc<str>> {
        let size = objects.word(globals + objects.at.dict_used).filter(|_| name != "<module>")?;
        if self.0.get(&globals).is_none_or(|(known, _)| *known != size) {
            let module = objects.get(globals, "__name__");
            let mut search =
                Search { objects, module, met: FxHashSet::default(), names: FxHashMap::default() };
            search.values(globals, 0);
            self.0.put(globals, (size, search.names));
        }
        self.0.get(&globals)?.1.get(&code).filter(|it| qualifies(it, name)).cloned()
    }
}

fn qualifies(qualified: &str, name: &str) -> bool {
    qualified.rsplit('.').next() == Some(name)
}

struct Search<'a> {
    objects: &'a Objects<'a>,
    /// The module's name. The classes that it has only imported have another.
    module: Option<u64>,
    met: FxHashSet<u64>,
    names: ByCode,
}

impl Search<'_> {
    fn values(&mut self, dict: u64, depth: usize) {
        for entry in self.objects.entries(dict).unwrap_or_default() {
            self.visit(entry.value, depth);
        }
    }

    fn visit(&mut self, object: u64, depth: usize) -> Option<()> {
        let (objects, at) = (self.objects, self.objects.at);
        (depth < MAX_NESTING && self.met.insert(object)).then_some(())?;
        match objects.kind(object) {
            Kind::Type if objects.is_heap_type(object) => {
                let dict = objects.pointer(object + at.type_dict)?;
                (objects.get(dict, "__module__") == self.module).then(|| self.values(dict, depth + 1))?;
            }
            Kind::Descriptor => {
                for field in (0..3).filter_map(|index| objects.pointer(object + at.object_size + 8 * index)) {
                    self.visit(field, depth + 1);
                }
            }
            Kind::Function => {
                let code = objects.pointer(object + at.function_code)?;
                let qualified = objects.text_at(object + at.function_qualified)?;
                // `functools.wraps` copies another function's qualified name, so check that it fits.
                if qualifies(&qualified, &objects.text_at(code + at.code_name)?) {
                    self.nested(code, &qualified, 0);
                    self.names.insert(code, qualified.into());
                }
                for cell in objects.items(objects.pointer(object + at.function_closure)?)? {
                    objects.first_field(cell).and_then(|it| self.visit(it, depth + 1));
                }
            }
            Kind::Other => self.visit(objects.attribute(object, "__wrapped__")?, depth + 1)?,
            _ => {}
        }
        Some(())
    }

    /// The code of an inner function is a constant of the outer one, and so is its qualified name.
    fn nested(&mut self, code: u64, outermost: &str, depth: usize) -> Option<()> {
        let objects = self.objects;
        let constants = objects.items(objects.pointer(code + objects.at.code_constants)?)?;
        let of_kind = |kind| constants.iter().filter_map(move |it| objects.of_kind(kind, *it));
        for inner in of_kind(Kind::Code).filter(|_| depth < MAX_NESTING) {
            let name = objects.text_at(inner + objects.at.code_name)?;
            let mut texts = of_kind(Kind::Str).filter_map(|it| objects.text(it));
            let is_within =
                |it: &String| it.strip_prefix(outermost).is_some_and(|rest| rest.starts_with('.'));
            self.names
                .extend(texts.find(|it| is_within(it) && qualifies(it, &name)).map(|it| (inner, it.into())));
            self.nested(inner, outermost, depth + 1);
        }
        Some(())
    }
}
