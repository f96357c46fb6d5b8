//! A macro for views of API objects that borrow from the JSON text.

/// Declares structs that deserialize from camelCase JSON, with every field optional.
///
/// Each struct gets the lifetime `'a`. The fields before a `;` borrow from the text, and those
/// after it are owned.
#[macro_export]
macro_rules! borrowed {
    ($($(#[$outer:meta])* struct $name:ident {
        $($(#[$inner:meta])* $field:ident: $type:ty,)* $(; $($owned:ident: $owned_type:ty,)*)?
    })*) => {$(
        #[derive(Default, Deserialize)]
        $(#[$outer])*
        #[serde(default, rename_all = "camelCase")]
        struct $name<'a> {
            $(#[serde(borrow)] $(#[$inner])* $field: $type,)*
            $($($owned: $owned_type,)*)?
        }
    )*};
}
