/* The files of web/, which the build embeds (cmake/embed.cmake). Each is text that ends in a NUL. */
#ifndef PIPPIN_SERVER_ASSETS_H
#define PIPPIN_SERVER_ASSETS_H

extern const char server_asset_index_html[], server_asset_app_js[], server_asset_style_css[];
extern const char server_asset_markdown_js[], server_asset_openapi_json[];

#endif
