/* The files of web/, which the build embeds (cmake/embed.cmake). Each is text that ends in a NUL. */
#ifndef PIPPIN_SERVER_ASSETS_H
#define PIPPIN_SERVER_ASSETS_H

extern const char pippin_asset_index_html[], pippin_asset_app_js[], pippin_asset_style_css[];
extern const char pippin_asset_openapi_json[];

#endif
