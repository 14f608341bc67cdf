//! Pickles that both `pickle.load` and `joblib.load` read, under NumPy 1 and 2.
//!
//! Nothing is memoised, so the entries of a dict can be made apart and joined in a stream.

use super::array::{Array, whole, zipped};
use crate::pickle::op::*;

/// Protocol 4, and an empty dict.
pub const DICT_START: &[u8] = b"\x80\x04}";
/// The end of the pickle.
pub const DICT_END: &[u8] = &[STOP];

/// What starts the bytes of a torch storage, and their version.
const TORCH_MAGIC: u128 = 0x1950_a86a_20f9_469c_fc6c;
const TORCH_VERSION: i64 = 1001;

/// A whole file that holds one dict. `items` writes each key and then its value.
pub fn dict(items: impl FnOnce(&mut Pickle)) -> Vec<u8> {
    let mut pickle = Pickle(DICT_START.into());
    pickle.items(items).raw(DICT_END);
    pickle.0
}

/// One entry of a dict of dicts, to go between [`DICT_START`] and [`DICT_END`].
pub fn entry(key: &str, items: impl FnOnce(&mut Pickle)) -> Vec<u8> {
    let mut pickle = Pickle::default();
    pickle.text(key).op(EMPTY_DICT).items(items).op(SETITEM);
    pickle.0
}

/// A file as `torch.save` writes it, of one dict: `fps`, and arrays of float32 or bool as tensors.
pub fn torch_file(fps: f64, tensors: Vec<(&str, Array)>) -> Vec<u8> {
    let items = |it: &mut Pickle| {
        it.text("fps").fps(fps);
        for (key, (name, Array { dtype, shape, .. })) in tensors.iter().enumerate() {
            let class = if dtype == "b1" { "BoolStorage" } else { "FloatStorage" };
            let count = shape.iter().product();
            it.text(name).view(shape, |it| {
                it.storage_id(class, &key.to_string(), count).op(TUPLE).op(BINPERSID)
            });
        }
    };
    let mut pickle = Pickle::default();
    pickle.whole(|it| it.op(EMPTY_DICT).items(items));
    let records =
        [("data.pkl", pickle.0), ("byteorder", "little".into()), ("version", "3\n".into())];
    let records = records.map(|(name, bytes)| (format!("archive/{name}"), bytes));
    let storages = tensors.into_iter().enumerate();
    let storages = storages.map(|(key, (_, array))| (format!("archive/data/{key}"), array.bytes));
    zipped(records.into_iter().chain(storages))
}

#[derive(Default)]
pub struct Pickle(Vec<u8>);

impl Pickle {
    fn items(&mut self, items: impl FnOnce(&mut Self)) -> &mut Self {
        items(self.op(MARK));
        self.op(SETITEMS)
    }

    /// Writes a frame rate, as an integer if it is whole.
    pub fn fps(&mut self, fps: f64) -> &mut Self {
        match whole(fps) {
            Some(fps) => self.int(fps),
            None => self.op(BINFLOAT).raw(&fps.to_be_bytes()),
        }
    }

    /// Writes an array as NumPy 1 pickles it. NumPy 2 renamed the module, and keeps this name for
    /// old pickles.
    pub fn array(&mut self, Array { dtype, shape, bytes }: Array) -> &mut Self {
        self.global("numpy.core.multiarray", "_reconstruct");
        self.call(|it| it.global("numpy", "ndarray").sizes(&[0]).bytes(b"b"));
        self.tuple(|it| it.int(1).sizes(&shape).dtype(&dtype).op(NEWFALSE).bytes(&bytes)).op(BUILD)
    }

    fn dtype(&mut self, dtype: &str) -> &mut Self {
        self.global("numpy", "dtype").call(|it| it.text(dtype).op(NEWFALSE).op(NEWTRUE));
        self.tuple(|it| it.int(3).text("<").raw(&[NONE; 3]).int(-1).int(-1).int(0)).op(BUILD)
    }

    /// Writes an array of float64 as torch pickles a tensor outside `torch.save`.
    pub fn tensor(&mut self, Array { shape, bytes, .. }: Array) -> &mut Self {
        self.view(&shape, |it| {
            it.global("torch.storage", "_load_from_bytes")
                .call(|it| it.bytes(&double_storage(&bytes)))
        })
    }

    /// A row-major tensor over the whole of a storage.
    fn view(&mut self, shape: &[usize], storage: impl FnOnce(&mut Self) -> &mut Self) -> &mut Self {
        let stride = |axis: usize| shape[axis + 1..].iter().product();
        let strides: Vec<usize> = (0..shape.len()).map(stride).collect();
        self.global("torch._utils", "_rebuild_tensor_v2").call(|it| {
            storage(it).int(0).sizes(shape).sizes(&strides).op(NEWFALSE);
            it.global("collections", "OrderedDict").call(|it| it)
        })
    }

    /// Opens the tuple by which torch refers to a storage of `count` elements.
    fn storage_id(&mut self, class: &str, key: &str, count: usize) -> &mut Self {
        self.op(MARK).text("storage").global("torch", class).text(key).text("cpu").int(count as i64)
    }

    fn call(&mut self, arguments: impl FnOnce(&mut Self) -> &mut Self) -> &mut Self {
        self.tuple(arguments).op(REDUCE)
    }

    fn tuple(&mut self, items: impl FnOnce(&mut Self) -> &mut Self) -> &mut Self {
        items(self.op(MARK)).op(TUPLE)
    }

    pub fn names<'a>(&mut self, names: impl IntoIterator<Item = &'a str>) -> &mut Self {
        names.into_iter().fold(self.op(EMPTY_LIST), |it, name| it.text(name).op(APPEND))
    }

    fn sizes(&mut self, sizes: &[usize]) -> &mut Self {
        self.tuple(|it| sizes.iter().fold(it, |it, &size| it.int(size as i64)))
    }

    pub fn int(&mut self, number: i64) -> &mut Self {
        match i32::try_from(number) {
            Ok(small) => self.op(BININT).raw(&small.to_le_bytes()),
            Err(_) => self.long(&number.to_le_bytes()),
        }
    }

    fn long(&mut self, little_endian: &[u8]) -> &mut Self {
        self.raw(&[LONG1, little_endian.len() as u8]).raw(little_endian)
    }

    fn global(&mut self, module: &str, name: &str) -> &mut Self {
        self.op(GLOBAL).raw(format!("{module}\n{name}\n").as_bytes())
    }

    pub fn text(&mut self, text: &str) -> &mut Self {
        self.op(BINUNICODE).raw(&(text.len() as u32).to_le_bytes()).raw(text.as_bytes())
    }

    fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.op(BINBYTES8).raw(&(bytes.len() as u64).to_le_bytes()).raw(bytes)
    }

    /// A further pickle in the same stream, in protocol 2.
    fn whole(&mut self, content: impl FnOnce(&mut Self) -> &mut Self) -> &mut Self {
        content(self.raw(&[PROTO, 2])).op(STOP)
    }

    fn op(&mut self, opcode: u8) -> &mut Self {
        self.raw(&[opcode])
    }

    fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.extend_from_slice(bytes);
        self
    }
}

/// torch's legacy file of one storage: five pickles, the count of elements, and their bytes.
fn double_storage(bytes: &[u8]) -> Vec<u8> {
    let key = "0";
    let count = bytes.len() / size_of::<f64>();
    let mut file = Pickle::default();
    file.whole(|it| it.long(&TORCH_MAGIC.to_le_bytes()[..10]));
    file.whole(|it| it.int(TORCH_VERSION));
    file.whole(|it| it.op(EMPTY_DICT).text("little_endian").op(NEWTRUE).op(SETITEM));
    file.whole(|it| it.storage_id("DoubleStorage", key, count).op(NONE).op(TUPLE).op(BINPERSID));
    file.whole(|it| it.names([key]));
    file.raw(&(count as u64).to_le_bytes()).raw(bytes);
    file.0
}
