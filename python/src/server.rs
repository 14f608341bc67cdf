//! The native half of a `Server`.

use pyo3::prelude::*;

use crate::process::Owned;

#[pyclass(frozen, module = "motiondeck._native")]
pub struct Server {
    server: Owned<motiondeck::Server>,
    #[pyo3(get)]
    url: String,
    #[pyo3(get)]
    viewer_link: String,
}

impl Server {
    pub fn new(server: motiondeck::Server) -> Self {
        let url = server.url().into();
        let viewer_link = server.viewer_link().into();
        Self { server: Owned::new(server, "server", "serve again"), url, viewer_link }
    }
}

#[pymethods]
impl Server {
    fn close(&self, py: Python) -> PyResult<()> {
        self.server.close(py, drop).map(drop)
    }

    #[getter]
    fn is_open(&self) -> bool {
        self.server.is_open()
    }
}
