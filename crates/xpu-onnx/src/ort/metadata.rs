//! A model's `metadata_props`.

use std::collections::BTreeMap;
use std::ffi::c_char;
use std::ptr;
use std::sync::Arc;

use ort::sys::{OrtApi, OrtModelMetadata};

use super::allocator::{Allocator, c_string};
use super::boundary::{Object, Out, entry, release};
use super::status::Result;

#[derive(Clone, Default)]
pub(super) struct Metadata(pub(super) Arc<BTreeMap<String, String>>);

impl Object for Metadata {
    type Handle = OrtModelMetadata;
}

pub(super) fn install(api: &mut OrtApi) {
    api.ModelMetadataLookupCustomMetadataMap =
        entry!(|metadata: &'call Metadata,
                allocator: Allocator,
                key: &'call str,
                out: Out<*mut c_char>| {
            let value = metadata.0.get(key).map(|value| allocator.string(value));
            out.set(value.transpose()?.unwrap_or(ptr::null_mut()))
        });
    api.ModelMetadataGetCustomMetadataMapKeys =
        entry!(|metadata: &'call Metadata,
                allocator: Allocator,
                out: Out<*mut *mut c_char>,
                count: Out<i64>| {
            // First, so that a bad key does not leak those before it.
            (metadata.0.keys()).try_for_each(|key| c_string(key).map(drop))?;
            let keys = metadata.0.keys().map(|key| allocator.string(key));
            let keys: Vec<_> = keys.collect::<Result<_>>()?;
            out.set(allocator.array(&keys)?)?;
            count.set(keys.len() as i64)
        });
    api.ReleaseModelMetadata = release::<Metadata>;
}
